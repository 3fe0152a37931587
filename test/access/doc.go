// Package access tries every operation of every protocol on a broker that requires a login: as
// nobody, as a user who lacks a grant, and as one who has just enough.
package access
