package service

func keepLean(Role) {}
