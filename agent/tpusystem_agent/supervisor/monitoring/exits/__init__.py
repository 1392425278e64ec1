"""Works out how a program ended, from the notes that its processes keep."""
