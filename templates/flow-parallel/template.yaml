position: 1
summary: Asks several agents at once, and merges their answers.
example: "Cats sleep all day. Cats hunt at night."
shape: |
  START ─┬─ agent_a ─┬─ merge ── business_logic ── END
         └─ agent_b ─┘
language: python
grows: parallel
nodes: [merge, business_logic]
branches: [agent_a, agent_b]
takes_merge: true
