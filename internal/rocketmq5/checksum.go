package rocketmq5

import (
	"crypto/md5"
	"fmt"
	"hash/crc32"
	"strconv"

	pb "github.com/plaitmq/plaitmq/internal/rocketmq5/messagingpb"
)

// checksumStyle is the digest of a body that a client gets. It compares texts, and drops a message whose own differs.
// CRC-32 is many times faster than MD5, but each SDK writes it in its own way.
type checksumStyle uint8

const (
	md5Hex checksumStyle = iota
	crcHex
	crcPaddedHex
	crcDecimal
)

func checksumFor(language string) checksumStyle {
	switch language {
	case "JAVA", "GO":
		return crcHex
	case "PYTHON":
		return crcPaddedHex
	case languageNode:
		return crcDecimal
	}
	return md5Hex
}

func (style checksumStyle) appendDigest(dst, body []byte) []byte {
	kind, text := pb.DigestType_CRC32, make([]byte, 0, 10)
	switch style {
	case md5Hex:
		kind, text = pb.DigestType_MD5, fmt.Appendf(nil, "%X", md5.Sum(body))
	case crcDecimal:
		text = strconv.AppendUint(text, uint64(crc32.ChecksumIEEE(body)), 10)
	default:
		for sum, shift := crc32.ChecksumIEEE(body), 28; shift >= 0; shift -= 4 {
			if high := sum >> shift; high != 0 || shift == 0 || style == crcPaddedHex {
				text = append(text, "0123456789ABCDEF"[high&0xf])
			}
		}
	}
	dst = appendLength(dst, systemDigest, 4+len(text))
	return appendBytes(appendNumber(dst, pairFirst, int64(kind)), pairSecond, text)
}
