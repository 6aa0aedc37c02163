package home

const stateDir = ".local/state"
