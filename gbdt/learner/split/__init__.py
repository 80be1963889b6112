"""The parts of split search (``_splitter``): gain, screening, scanning and levels."""
