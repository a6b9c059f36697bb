position: 2
summary: Asks agents in turn, each with the question and the answer before it.
example: "Cats sleep all day. Cats hunt at night."
shape: |
  START ── agent_a ── agent_b ── business_logic ── END
language: python
grows: sequence
nodes: [business_logic]
branches: [agent_a, agent_b]
