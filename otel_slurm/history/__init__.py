"""Works out what happened between readings, once, for every family that counts it."""
