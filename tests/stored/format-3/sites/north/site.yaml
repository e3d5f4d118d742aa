# This site's own rules, which hold whatever the coordinator asks. See docs/how-to/deployment.md.
format: 1
name: north
coordinator: 127.0.0.1:9092
data: {path: data.csv}    # Also any column, sheet, encoding, schema or reader option of --data.*
epsilon: 3                 # The most that one person may spend, over all runs
neighbours: zero-out       # What that epsilon compares: zero-out, or the stricter replace
fewest_people: null        # The fewest of this site's people in any sum
honest_nodes: null         # Require secure aggregation, and count on this many nodes' noise
exact_evaluation: false    # True waives privacy for validation and test people
withdrawn: []              # Ids of people who withdrew consent
already_removed: []        # Those of them who are no longer in the data
labels: [control, depression]  # For posts, every label that the file may hold
undeclared: refuse         # With a cap, refuse runs until the labels or schema are declared
spellings: {}              # This site's labels, each with the study's word for it
