package service

func shedProgram() {}
