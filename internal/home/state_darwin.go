package home

const stateDir = "Library/Application Support"
