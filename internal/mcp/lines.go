package mcp

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/jobcar/jobcar/internal/marshal"
)

// LineTransport carries one JSON-RPC message on each line. It answers an invalid line
// with an error, where the SDK's own transport would end the session.
func LineTransport(in io.ReadCloser, out io.Writer) sdk.Transport {
	l := &lines{Closer: in, in: bufio.NewReader(in), out: out}
	return &sdk.IOTransport{Reader: l, Writer: unclosed{l}, MaxLineLength: -1}
}

const maxLineBytes = sdk.DefaultMaxLineLength

// lines is a reader that passes only valid lines on to the SDK, and a writer for its
// replies.
type lines struct {
	io.Closer
	in     *bufio.Reader
	unread []byte

	writing sync.Mutex // keeps an error from being written in the middle of a reply
	out     io.Writer
}

type unclosed struct{ io.Writer }

func (unclosed) Close() error { return nil }

func (l *lines) Write(line []byte) (int, error) {
	l.writing.Lock()
	defer l.writing.Unlock()
	return l.out.Write(line)
}

func (l *lines) Read(buffer []byte) (int, error) {
	for len(l.unread) == 0 {
		line, err := l.next()
		if len(line) == 0 && err != nil {
			return 0, err
		}
		if len(line) == 0 {
			continue
		}
		if failure := checkLine(line); failure == nil {
			l.unread = append(line, '\n')
		} else if err := l.refuse(line, failure); err != nil {
			return 0, err
		}
	}
	n := copy(buffer, l.unread)
	l.unread = l.unread[n:]
	return n, nil
}

// next returns the next line. If that is too long, it returns little more than the
// limit and discards the rest.
func (l *lines) next() (line []byte, err error) {
	for {
		piece, err := l.in.ReadSlice('\n')
		if len(line) <= maxLineBytes {
			line = append(line, piece...)
		}
		if !errors.Is(err, bufio.ErrBufferFull) {
			return bytes.TrimSpace(bytes.TrimPrefix(line, []byte("\uFEFF"))), err
		}
	}
}

func checkLine(line []byte) *jsonrpc.Error {
	if len(line) > maxLineBytes {
		return &jsonrpc.Error{Code: jsonrpc.CodeInvalidRequest, Message: fmt.Sprintf("a message may have at most %d bytes", maxLineBytes)}
	}
	if !json.Valid(line) {
		return &jsonrpc.Error{Code: jsonrpc.CodeParseError, Message: "the line is not JSON"}
	}
	var batch []json.RawMessage
	if json.Unmarshal(line, &batch) != nil || len(batch) == 0 {
		batch = []json.RawMessage{line}
	}
	seen := map[jsonrpc.ID]bool{}
	for _, raw := range batch {
		message, err := jsonrpc.DecodeMessage(raw)
		if request, isRequest := message.(*jsonrpc.Request); isRequest {
			if seen[request.ID] {
				err = errors.New("its batch has the same id twice")
			}
			seen[request.ID] = true
		}
		if err != nil {
			return &jsonrpc.Error{Code: jsonrpc.CodeInvalidRequest, Message: fmt.Sprintf("the line is not a JSON-RPC message: %.200v", err)}
		}
	}
	return nil
}

// refuse answers a bad line, with its id if it has one.
func (l *lines) refuse(line []byte, failure *jsonrpc.Error) error {
	var request struct{ ID json.RawMessage }
	_ = json.Unmarshal(line, &request) // without an id, the reply has null
	_, err := l.Write(append(marshal.JSON.Encode(map[string]any{"jsonrpc": "2.0", "id": request.ID, "error": failure}), '\n'))
	return err
}
