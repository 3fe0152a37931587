package kafka

import (
	"bytes"
	"errors"
	"io"
	"slices"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/snappy/xerial"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"

	"github.com/plaitmq/plaitmq/internal/message"
)

// CodecNames has each codec at its number, as a topic's compression.type spells it.
var CodecNames = []string{codecNone: "uncompressed", codecGzip: "gzip", codecSnappy: "snappy", codecLZ4: "lz4", codecZstd: "zstd"}

// CodecAttribute is the setting in which a topic names a codec for its batches.
const CodecAttribute = "compression.type"

// Recompress gives the record that was just accepted the codec of that name. Any other
// name leaves the producer's. The record then borrows its body from the reader.
func (reader *Reader) Recompress(r *message.Record, codecName string) error {
	codec := slices.Index(CodecNames, codecName)
	if codec < 0 || codec == int(be.Uint16(r.Body[atAttributes:])&codecMask) {
		return nil
	}
	return reader.compress(r, codec, reader.records)
}

// compress keeps the header of r's body, and puts the records after it.
func (reader *Reader) compress(r *message.Record, codec int, records []byte) error {
	if reader.inflater == nil {
		reader.inflater = takeInflater()
	}
	batch, err := reader.inflater.deflater.deflate(r.Body[:headerLen], codec, records)
	if err != nil {
		return err
	}
	be.PutUint32(batch[atLength:], uint32(len(batch)-atLeaderEpoch))
	be.PutUint16(batch[atAttributes:], be.Uint16(batch[atAttributes:])&^codecMask|uint16(codec))
	be.PutUint32(batch[atChecksum:], sumOf(batch))
	r.Body = batch
	return nil
}

// deflater makes each compressor on first use, since most nodes never need one.
type deflater struct {
	room []byte
	gzip *gzip.Writer
	lz4  *lz4.Writer
	zstd *zstd.Encoder
}

func (d *deflater) deflate(header []byte, codec int, records []byte) (batch []byte, err error) {
	batch = d.room[:0]
	switch batch = append(batch, header...); codec {
	case codecGzip:
		if d.gzip == nil {
			d.gzip = gzip.NewWriter(nil)
		}
		batch, err = appendThrough(d.gzip, batch, records)
	case codecSnappy:
		batch = append(batch, xerial.Encode(nil, records)...) // it frames only an empty destination
	case codecLZ4:
		if d.lz4 == nil {
			d.lz4 = lz4.NewWriter(nil)
			// A Java consumer allocates a whole block for each batch.
			_ = d.lz4.Apply(lz4.BlockSizeOption(lz4.Block64Kb)) // only an invalid option can make it fail
		}
		batch, err = appendThrough(d.lz4, batch, records)
	case codecZstd:
		if d.zstd == nil {
			d.zstd, _ = zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1), zstd.WithLowerEncoderMem(true)) // likewise
		}
		batch = d.zstd.EncodeAll(records, batch)
	default:
		batch = append(batch, records...)
	}
	if cap(batch) <= keptRoomBytes {
		d.room = batch
	}
	return batch, err
}

type compressor interface {
	io.WriteCloser
	Reset(io.Writer)
}

func appendThrough(c compressor, dst, records []byte) ([]byte, error) {
	out := bytes.NewBuffer(dst)
	c.Reset(out)
	_, err := c.Write(records)
	err = errors.Join(err, c.Close())
	dst, *out = out.Bytes(), bytes.Buffer{} // the compressor outlives the batch
	return dst, err
}
