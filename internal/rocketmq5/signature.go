package rocketmq5

import (
	"crypto/hmac"
	"crypto/sha1"
	"encoding/hex"
	"strings"
	"time"

	pb "github.com/plaitmq/plaitmq/internal/rocketmq5/messagingpb"
)

const (
	signatureScheme = "MQv2-HMAC-SHA1 "
	dateLayout      = "20060102T150405Z"

	maxClockSkew = 15 * time.Minute
	// The time zones that are furthest from UTC.
	furthestWest, furthestEast = 12 * time.Hour, 14 * time.Hour
)

var errUnsigned = refuse(pb.Code_UNAUTHORIZED, "the call is not signed; give the client a user's name as its access key, and the password as its secret")

// signature is what a call says of who makes it. It covers the date, and nothing of the request.
type signature struct {
	user, date string
	mac        []byte
	// It is good between these times.
	from, until time.Time
}

func parseSignature(authorization, date string) (s signature, err error) {
	parts, known := strings.CutPrefix(authorization, signatureScheme)
	for part := range strings.SplitSeq(parts, ",") {
		switch name, value, _ := strings.Cut(strings.TrimSpace(part), "="); name {
		case "Credential":
			s.user, _, _ = strings.Cut(value, "/") // Go and C++ add a region and a service
		case "Signature":
			s.mac, err = hex.DecodeString(value)
		}
	}
	switch {
	case authorization == "" || known && s.user == "": // Python signs even without credentials
		return s, errUnsigned
	case !known || err != nil || len(s.mac) != sha1.Size:
		return s, refuse(pb.Code_UNAUTHORIZED, "the metadata %s is not of the form %sCredential=USER, Signature=HEX", pb.AuthorizationKey, signatureScheme)
	}
	s.date = date
	s.from, s.until, err = validityOf(date)
	return s, err
}

// validityOf knows that the Java, Python, Go and C# SDKs write their local time, despite the Z. Those for
// Node.js, which doubles the Z, and for Rust, which follows RFC 3339, say what time they mean.
func validityOf(date string) (from, until time.Time, _ error) {
	if local, err := time.Parse(dateLayout, date); err == nil {
		return local.Add(-furthestEast - maxClockSkew), local.Add(furthestWest + maxClockSkew), nil
	}
	for _, layout := range []string{dateLayout + "Z", time.RFC3339} {
		if exact, err := time.Parse(layout, date); err == nil {
			return exact.Add(-maxClockSkew), exact.Add(maxClockSkew), nil
		}
	}
	return from, until, refuse(pb.Code_UNAUTHORIZED, "the metadata %s is %.50q, and must be a time such as %s", pb.DateKey, date, dateLayout)
}

func (s *signature) checkDate(now time.Time) error {
	if now.Before(s.from) || now.After(s.until) {
		return refuse(pb.Code_UNAUTHORIZED, "the call was signed at %.50s, and it is now %s; set the client's clock", s.date, now.UTC().Format(dateLayout))
	}
	return nil
}

func (s *signature) isMadeWith(secret []byte) bool {
	mac := hmac.New(sha1.New, secret)
	mac.Write([]byte(s.date))
	return hmac.Equal(mac.Sum(nil), s.mac)
}
