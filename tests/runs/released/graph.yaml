id: released
state_schema: {clues: {type: list, merge: append_list}}
defaults: {max_total_tool_calls: 2}
parallel_groups: [{id: dig, branches: [logs, deploys], join: write}]
nodes:
  - {id: logs, runner: {mode: plan}, writes_state: [clues]}
  - {id: deploys, kind: agent, agent: "https://deploys.example", writes_state: [clues]}
  - {id: write, reads_state: [clues], interrupt_before: true}
edges: [{from: logs, to: write}, {from: deploys, to: write}, {from: write, to: finalize}]
