# Ollama, serving a very small model under the name `smollm2`.

from_conda_forge ollama "ollama=*=cpu*"

if [ ! -f "$TOOLS/smollm2/Modelfile" ]; then
  # One file to a call: given several, it first asks for a listing, which some mirrors lack.
  for file in config.json generation_config.json special_tokens_map.json tokenizer.json \
    tokenizer_config.json vocab.json merges.txt model.safetensors; do
    uvx --quiet --from huggingface-hub hf download --quiet HuggingFaceTB/SmolLM2-135M-Instruct \
      "$file" --local-dir "$TOOLS/smollm2" >/dev/null
  done
  # A model this small can ramble, so its replies are capped.
  cat >"$TOOLS/smollm2/Modelfile" <<'MODELFILE'
FROM .
TEMPLATE """{{- range .Messages }}<|im_start|>{{ .Role }}
{{ .Content }}<|im_end|>
{{ end }}<|im_start|>assistant
"""
PARAMETER stop "<|im_end|>"
PARAMETER temperature 0
PARAMETER num_predict 200
PARAMETER num_thread 1
MODELFILE
fi

export FANFLOW_TEST_OLLAMA="http://127.0.0.1:$(free_port)"
ollama=(
  env HOME="$SCRATCH" OLLAMA_HOST="$FANFLOW_TEST_OLLAMA" OLLAMA_NO_CLOUD=1
  "$TOOLS/ollama/bin/ollama"
)
start ollama "${ollama[@]}" serve
wait_for ollama "${ollama[@]}" list
wait_for ollama "${ollama[@]}" create smollm2 --file "$TOOLS/smollm2/Modelfile"
