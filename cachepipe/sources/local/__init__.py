"""Files and folders on this machine, which are used where they lie."""
