package rocketmq

import (
	"bytes"
	"compress/gzip"
	"compress/zlib"
	"fmt"
	"io"

	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
)

// MaxInflatedBytes bounds a body that is decompressed for a reader.
const MaxInflatedBytes = 15 << 20

// Values of sysFlag & flagCodec. Older producers leave it zero and mean zlib.
const (
	codecUnset = 0x000
	codecLZ4   = 0x100
	codecZstd  = 0x200
	codecZlib  = 0x300
)

// checkCompressed looks at the first bytes of a body that claims to be
// compressed. A Java consumer that cannot inflate a body silently drops the rest
// of that pull, so a mislabelled one would cost other producers' messages.
func checkCompressed(sysFlag int32, body []byte) error {
	if sysFlag&FlagCompressed == 0 {
		return nil
	}
	var plausible bool
	switch sysFlag & flagCodec {
	case codecLZ4:
		plausible = bytes.HasPrefix(body, []byte("\x04\x22\x4d\x18"))
	case codecZstd:
		plausible = bytes.HasPrefix(body, []byte("\x28\xb5\x2f\xfd"))
	case codecUnset, codecZlib:
		plausible = len(body) >= 2 && body[0]&0xf == 8 && be.Uint16(body)%31 == 0
	}
	if !plausible {
		return fmt.Errorf("%w: the body is not compressed the way that sysFlag %#x says", ErrMalformed, sysFlag)
	}
	return nil
}

// NeedsNewerCodec reports whether the body is compressed with anything but zlib,
// which is all that some clients can inflate.
func (p *Payload) NeedsNewerCodec() bool {
	codec := p.sysFlag & flagCodec
	return p.sysFlag&FlagCompressed != 0 && codec != codecUnset && codec != codecZlib
}

// Inflate gives p a decompressed body of its own. On failure p is unchanged.
func (p *Payload) Inflate() error {
	if p.sysFlag&FlagCompressed == 0 {
		return nil
	}
	body, err := inflate(p.sysFlag&flagCodec, p.body)
	if err != nil {
		return fmt.Errorf("%w: inflate the body: %w", ErrMalformed, err)
	}
	p.body, p.crc = body, bodyCRC(body)
	p.sysFlag &^= FlagCompressed | flagCodec
	return nil
}

// Gunzip inflates a body that a gRPC client calls GZIP, by which some mean zlib.
func Gunzip(body []byte) (plain []byte, err error) {
	if reader, notGzip := gzip.NewReader(bytes.NewReader(body)); notGzip == nil {
		plain, err = readBounded(reader)
	} else {
		plain, err = inflate(codecZlib, body)
	}
	if err != nil {
		return nil, fmt.Errorf("%w: inflate the body: %w", ErrMalformed, err)
	}
	return plain, nil
}

func inflate(codec int32, body []byte) ([]byte, error) {
	source := bytes.NewReader(body)
	switch codec {
	case codecLZ4:
		return readBounded(lz4.NewReader(source))
	case codecZstd:
		reader, err := zstd.NewReader(source, zstd.WithDecoderConcurrency(1),
			zstd.WithDecoderLowmem(true), zstd.WithDecoderMaxWindow(16<<20))
		if err != nil {
			return nil, err
		}
		defer reader.Close()
		return readBounded(reader)
	default:
		reader, err := zlib.NewReader(source)
		if err != nil {
			return nil, err
		}
		return readBounded(reader)
	}
}

func readBounded(reader io.Reader) ([]byte, error) {
	body, err := io.ReadAll(io.LimitReader(reader, MaxInflatedBytes+1))
	if len(body) > MaxInflatedBytes {
		return nil, fmt.Errorf("it is above the limit of %d bytes", MaxInflatedBytes)
	}
	return body, err
}
