package service

// stopServerSampling does nothing: on macOS the server's timer cannot be ended.
func stopServerSampling() {}
