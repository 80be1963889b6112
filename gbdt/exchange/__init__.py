"""Models from other libraries, none of which is imported before it is needed."""
