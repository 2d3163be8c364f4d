"""The default method and the seven algorithms of the literature, one a file."""
