package api

const (
	// ClientHeader gives a caller its name for rate limits. Without it, that is its IP address.
	ClientHeader = "Plaitmq-Client"
	// TooLargeHeader comes with a resource_exhausted that waiting does not mend.
	TooLargeHeader = "Plaitmq-Too-Large"
)
