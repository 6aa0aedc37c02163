package codec

import (
	"context"
	"errors"
	"fmt"
	"syscall"
)

// Code says what kind of failure an Error is.
type Code string

// The error codes. Only Unavailable is worth retrying unchanged.
const (
	InvalidArgument   Code = "invalid_argument"
	NotFound          Code = "not_found"
	Internal          Code = "internal"
	PermissionDenied  Code = "permission_denied"
	Unavailable       Code = "unavailable"
	ResourceExhausted Code = "resource_exhausted"
)

// Error is a failed call.
type Error struct {
	Code    Code   `json:"code"`
	Message string `json:"message"`
}

func (e *Error) Error() string { return e.Message }

// Failure is the body of a reply to a failed call.
type Failure struct {
	Error *Error `json:"error"`
}

// Errorf makes an Error of this code.
func (c Code) Errorf(format string, args ...any) error {
	return &Error{Code: c, Message: fmt.Sprintf(format, args...)}
}

// Is reports whether err has this code.
func (c Code) Is(err error) bool { return err != nil && AsError(err).Code == c }

// AsError gives err its code, and keeps the context that wrapping has added.
func AsError(err error) *Error {
	code := Internal
	if coded, ok := errors.AsType[*Error](err); ok {
		code = coded.Code
	} else if errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded) {
		code = Unavailable
	} else if errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) || errors.Is(err, syscall.EMFILE) {
		code = ResourceExhausted
	}
	return &Error{Code: code, Message: err.Error()}
}
