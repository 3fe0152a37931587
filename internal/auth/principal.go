// Package auth is the model of users: who is behind a call, how they prove it, and what they
// may do. It keeps no state, and imports nothing of plaitmq.
package auth

// Principal is the caller of a broker operation. The broker's logins make them. One that is
// written by hand is nobody, whatever its User, on a broker that requires a login.
type Principal struct {
	User   string // empty for a caller that has not logged in
	Remote string // the caller's network address
	// Credential is the password or token that it has proved. The login ends with that.
	Credential CredentialID
	// UntilMs is when a console session ends, and 0 for any other login.
	UntilMs int64

	itself bool
}

// Itself is the broker at its own work, which may do everything.
func Itself(purpose string) Principal { return Principal{Remote: purpose, itself: true} }

// IsItself reports whether Itself made p.
func (p Principal) IsItself() bool { return p.itself }
