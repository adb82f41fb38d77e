"""Our own simulators, a package for each."""
