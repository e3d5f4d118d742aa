# This site's own rules, which hold whatever the coordinator asks. See docs/deployment.md.
format: 1
name: north
coordinator: 127.0.0.1:9092
data: {path: data.csv}    # Also any column, sheet, encoding or schema option of --data.*
epsilon: 3                 # The most that one person may spend, over all runs
honest_nodes: 3            # Require secure aggregation, and count on this many nodes' noise
exact_evaluation: false    # True waives privacy for validation and test people
withdrawn: []              # Ids of people who withdrew consent
