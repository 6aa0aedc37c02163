package service

func keepLean() {}
