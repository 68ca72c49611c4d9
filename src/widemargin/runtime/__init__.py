"""What every layer stands on: compilation, threads, memory, progress and errors."""

from widemargin.runtime import forks as forks  # for its hooks
