package integration

import (
	"testing"

	"github.com/jobcar/jobcar/codec"
)

// quitterAgent asks for one thing in each turn, and gives up the turn at the answer.
const quitterAgent = `
answer() { echo "{\"jsonrpc\":\"2.0\",\"id\":$id,\"result\":$1}"; }
while read -r line; do
	[[ $line =~ \"id\":([0-9]+) ]] && id=${BASH_REMATCH[1]}
	case $line in
	*'"initialize"'*) answer '{"protocolVersion":1}' ;;
	*'"session/new"'*) answer '{"sessionId":"s"}' ;;
	*'"session/prompt"'*)
		echo '{"jsonrpc":"2.0","id":"q","method":"session/request_permission","params":{"sessionId":"s","toolCall":{"toolCallId":"t"},"options":[{"optionId":"n","name":"no","kind":"reject_once"}]}}'
		read -r
		answer '{"stopReason":"cancelled"}'
	esac
done`

func TestMaxRefusalsIsASetting(t *testing.T) {
	w := newWorld(t)
	w.ok("up", "--max_refusals", "23", "--agent", "quitter=bash "+w.write("quitter.sh", []byte(quitterAgent)))
	r := reply[codec.StartReply](w, "start", "--agent", "quitter", "--prompt", "try").Result
	equal(t, []any{r.Status, len(r.Refused), r.MoreRefused}, []any{codec.Failed, 20, 3})
}
