#!/usr/bin/env bash
# Runs tools/smoke.py on another platform, from x86-64 Linux. All that it fetches and compiles
# stays in build/PLATFORM.
#
#   PLATFORM   Debian's packages                          Also
#   aarch64    qemu-user-static libc6-arm64-cross         micromamba
#   windows    wine wine64 binutils-mingw-w64-x86-64      micromamba
#   no-avx2    qemu-user-static
#
# Words after PLATFORM go to its Python in place of the smoke test.
set -euo pipefail
cd "$(dirname "$0")/.."
platform=${1:?Name a platform: aarch64, windows or no-avx2.}
shift
home=$PWD/build/$platform
python=${PYTHON:-python3}
version=3.12 # of the Python that micromamba fetches
export NUMBA_CACHE_DIR=$home/numba
unset PYTHONDONTWRITEBYTECODE # or each run parses every dependency again, slowly
unset OPENBLAS_CORETYPE NUMBA_CPU_NAME NUMBA_CPU_FEATURES # they would describe this processor

need() {
    type -P "$1" >/dev/null || { echo "This needs $1, from $2." >&2 && exit 2; }
}

# Runs a set-up in an empty folder, unless this script has done it for these dependencies.
once() {
    local stamp
    stamp=$(cat pyproject.toml constraints.txt tools/elsewhere.sh | cksum)
    [ -f "$home/stamp" ] && [ "$(<"$home/stamp")" = "$stamp" ] && return
    rm -rf "$home"
    mkdir -p "$home"
    "$1"
    echo "$stamp" >"$home/stamp"
}

# A Python for conda's platform $1. The other words go to pip, which adds the dependencies.
fetch() {
    need micromamba conda-forge
    micromamba create --quiet --yes --root-prefix "$home/mamba" --prefix "$home/python" \
        --platform "$1" --override-channels --channel conda-forge "python=$version"
    "$python" -m pip install --quiet --no-compile --no-warn-conflicts --constraint constraints.txt \
        --only-binary :all: --target "$home/site" --python-version $version "${@:2}" '.[plot]'
    rm -r "$home"/site/widemargin* "$home/mamba"
}

# Makes $1 an emulated Python that is its own sys.executable, so that its children are emulated too.
emulated() {
    printf '#!/usr/bin/env bash\nexec %q -0 %s"$@"\n' "$2" "$(printf '%q ' "$1" "${@:3}")" >"$1"
    chmod +x "$1"
}

set_up_aarch64() {
    fetch linux-aarch64 --platform=manylinux{2014,_2_17,_2_27,_2_28}_aarch64
    emulated "$home/python/bin/python-emulated" qemu-aarch64-static -cpu neoverse-n1 \
        -L /usr/aarch64-linux-gnu -E "LD_LIBRARY_PATH=$home/python/lib" \
        "$home/python/bin/python$version"
}

set_up_windows() {
    fetch win-64 --platform win_amd64 colorama tzdata # pip reads markers as on this system
    wine winecfg -v win10
    # Wine 8 crashes in two optional parts of Python, and lacks the random bytes that Polars calls.
    rm "$home/python/DLLs/_wmi.pyd"
    echo 'import _winapi; del _winapi.CopyFile2' >"$home/site/sitecustomize.py"
    printf 'LIBRARY bcryptprimitives.dll\nEXPORTS\nProcessPrng = advapi32.SystemFunction036\n' \
        >"$home/random.def"
    x86_64-w64-mingw32-as -o "$home/empty.o" </dev/null
    x86_64-w64-mingw32-ld -shared -e 0 "$home/empty.o" "$home/random.def" \
        -o "$WINEPREFIX/drive_c/windows/system32/bcryptprimitives.dll"
}

set_up_no_avx2() {
    "$python" -m venv "$home"
    "$home/bin/pip" install --quiet --constraint constraints.txt --editable . 'polars[rtcompat]'
    emulated "$home/bin/python-emulated" qemu-x86_64-static -cpu Nehalem "$home/bin/python"
}

case $platform in
aarch64)
    need qemu-aarch64-static "Debian's qemu-user-static"
    [ -d /usr/aarch64-linux-gnu/lib ] || { echo "This needs libc6-arm64-cross." >&2 && exit 2; }
    once set_up_aarch64
    PYTHONPATH=$PWD/src:$home/site "$home/python/bin/python-emulated" "${@:-tools/smoke.py}"
    ;;
windows)
    need wine "Debian's wine and wine64"
    need x86_64-w64-mingw32-ld "Debian's binutils-mingw-w64-x86-64"
    export WINEPREFIX=$home/wine WINEDEBUG=-all WINEDLLOVERRIDES='mscoree,mshtml=;ucrtbase=n,b'
    export LC_ALL=C.UTF-8 # or Wine cannot store every file name
    once set_up_windows
    [ $# -gt 0 ] || set -- tools/smoke.py --full
    # Drive Z is this system's root. Python cannot start on a terminal that is no Windows console.
    PYTHONPATH="Z:$PWD/src;Z:$home/site" WINEPATH="Z:$home/python/Library/bin" \
        NUMBA_CACHE_DIR="Z:$NUMBA_CACHE_DIR" wine "$home/python/python.exe" "$@" </dev/null 2>&1 | cat
    ;;
no-avx2)
    need qemu-x86_64-static "Debian's qemu-user-static"
    once set_up_no_avx2
    if [ $# = 0 ]; then # Polars's usual build is refused, with the remedy
        refusal=$(POLARS_FORCE_PKG=32 "$home/bin/python-emulated" -m widemargin train \
            examples/penguins.csv -o "$home/model.wm" 2>&1) || true
        echo "As it should be with the usual Polars: $refusal"
        [[ $refusal == *'polars[rtcompat]'* ]]
    fi
    "$home/bin/python-emulated" "${@:-tools/smoke.py}"
    ;;
*)
    echo "There is no platform $platform. Name aarch64, windows or no-avx2." >&2
    exit 2
    ;;
esac
