"""What every kernel runs on: threads, memory, CPU dispatch, and the context of a fit."""
