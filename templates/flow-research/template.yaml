position: 5
summary: Plans, researches several sides at once, and revises a report until it passes.
example: "Should a small team run its own database?"
shape: |
  START ── plan ─┬─ background ─┬─ merge ── judge ── END
                 ├─ evidence ───┤            ┆ ↑
                 └─ risks ──────┘           revise
language: yaml
grows: parallel
nodes: [plan, research, merge, judge, revise]
branches: [background, evidence, risks]
min_branches: 2
max_branches: 8
needs_model: true
