package agenttest

// streamGemini answers in the form of Google's Gemini API, whose events have no names.
func streamGemini(emit func(string, object), calls []ToolCall) {
	var parts []object
	for _, call := range calls {
		if call.Name == "" {
			parts = append(parts, object{"text": call.text})
		} else {
			parts = append(parts, object{"functionCall": object{"name": call.Name, "args": call.Args}})
		}
	}
	emit("", object{
		"candidates":    []object{{"content": object{"role": "model", "parts": parts}, "finishReason": "STOP"}},
		"usageMetadata": object{"promptTokenCount": 1, "candidatesTokenCount": 1, "totalTokenCount": 2},
	})
}
