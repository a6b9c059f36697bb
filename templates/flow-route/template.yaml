position: 3
summary: Asks only the agents that suit the question, and merges their answers.
example: "Keywords and stats, please: cats sleep all day, and cats hunt at night."
shape: |
  START ┄┬┄ summary ──┬─ merge ── business_logic ── END
         ├┄ keywords ─┤
         └┄ stats ────┘
language: python
grows: route
nodes: [merge, business_logic]
branches: [summary, keywords, stats]
takes_merge: true
