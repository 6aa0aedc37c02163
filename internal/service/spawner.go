package service

// Spawner is the role that starts jobs for a keeper, in a state which the keeper cannot give them.
const Spawner Role = "spawner"
