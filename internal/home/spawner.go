package home

import "github.com/jobcar/jobcar/internal/service"

// Spawner returns the slot of the session's spawner for the process states with the given key.
func (s Session) Spawner(key string) service.Slot {
	return service.Slot{Dir: s.File("spawners/" + key), Role: service.Spawner}
}
