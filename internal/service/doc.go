// Package service starts and finds the long-lived processes of a home: the
// broker, sidecars, keepers and spawners.
//
// Each service has a [Slot], which is a lock file and a socket in one directory.
// The process that holds the lock is the service, and only it creates or removes
// the socket. The kernel releases the lock when that process dies. So a slot never
// has two services, and never has a stale lock.
//
// Whoever needs a service and finds its slot empty starts it, with [Launch.Ensure].
// That runs the program again, and [Define] turns the new process into the service.
//
// A slot has two file locks. ROLE.launch is held while a service starts, and is
// taken before ROLE.lock, which the service holds for its whole life.
package service
