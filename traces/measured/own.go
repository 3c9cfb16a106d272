package measured

func isOwn([]byte) bool { return false }

func readOwn([]source, *meter) (*Trace, error) { return nil, nil }
