package seal

// PoolKeys returns the keys that a runner secret carries: those of MemberKeys, without a session's own.
func PoolKeys(accountSeed []byte, submit, serve []string) Keys {
	keys := MemberKeys(accountSeed, "", submit, serve)
	delete(keys, Session(""))
	return keys
}

// OwnKey returns the key of a session that the fleet does not know, derived from the seed with
// which it connects. A sender asks the session for the public half.
func OwnKey(userSeed []byte, session string) Keys {
	return Keys{Session(session): derive(string(userSeed), Session(session))}
}
