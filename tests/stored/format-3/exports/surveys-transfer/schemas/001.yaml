format: 1
name: synthetic-office
id: id
questions:
  workload:
    wording: Workload
    answers:
      low: []
      medium: []
      high: []
  conflict:
    wording: Conflict
    answers:
      low: []
      medium: []
      high: []
  exhaustion:
    wording: Exhaustion
    answers:
      low: []
      medium: []
      high: []
  overtime:
    wording: Hours of overtime
    number:
    - 0.0
    - 30.0
  quitting:
    wording: Thinks of quitting
    answers:
      'no':
      - n
      - 'false'
      - '0'
      'yes':
      - y
      - 'true'
      - '1'
  burnout:
    wording: Burnt out
    answers:
      'no':
      - n
      - 'false'
      - '0'
      'yes':
      - y
      - 'true'
      - '1'
outcomes:
  burnout:
    ask: Is this worker burnt out?
public: true
