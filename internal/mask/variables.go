package mask

import (
	"encoding/json"
	"os"
	"strings"
)

const (
	// NamesVariable lists, with commas, which of a job's variables are secrets.
	NamesVariable = "JOBCAR_SECRETS"
	// valuesVariable has the secrets themselves, for a process of jobcar's that runs outside
	// a job's sandbox or wrapper, and so does not have the job's variables.
	valuesVariable = "JOBCAR_MASK"
)

// Variable returns the NAME=value from which FromEnvironment reads the secrets. They are
// written in a form that is itself masked.
func Variable(secrets []string) string {
	quoted := make([]string, len(secrets))
	for i, secret := range secrets {
		quoted[i] = string(quote(secret))
	}
	return valuesVariable + "=[" + strings.Join(quoted, ",") + "]"
}

// FromEnvironment returns the secrets that this process was given by Variable.
func FromEnvironment() (secrets []string) {
	_ = json.Unmarshal([]byte(os.Getenv(valuesVariable)), &secrets) // it is not set for a job without secrets
	return secrets
}
