# There are no questions here. fanflow.scaffold.render supplies every value, and makes two passes:
# `_shared/project`, which holds the files that all projects have, and then the template's folder.
_subdirectory: "{{ layer }}"
_exclude: [/template.yaml, __pycache__, "*.py[co]", .DS_Store]
_envops:
  undefined: jinja2.StrictUndefined
  keep_trailing_newline: true
  trim_blocks: true
  lstrip_blocks: true
