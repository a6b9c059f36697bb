position: 4
summary: Splits the input into items, works on all at once, and merges them in order.
example: "Cats sleep all day; owls hunt at night; fish never blink"
shape: |
  START ─┬─ worker[0] ─┬─ merge ── business_logic ── END
         ├─ worker[1] ─┤
         └─ worker[n] ─┘
language: python
grows: items
nodes: [merge, business_logic]
branches: [worker]
