# Three word rates alone: the baseline that the full `distress` markers are held against.
format: 1
pronouns_and_negation:
  first person: {typical: 0.06, words: [i, me, my, mine, myself]}
  second person: {typical: 0.025, words: [you, your, yours, yourself, yourselves, u, ur]}
  negation: {typical: 0.025, words: [no, not, never, nothing, nobody, none, nowhere, neither, nor]}
