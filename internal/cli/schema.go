package cli

import (
	"context"
	"os"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/schema"
)

func printSchema(context.Context, *codec.None) error {
	_, err := os.Stdout.Write(schema.JSON)
	return err
}
