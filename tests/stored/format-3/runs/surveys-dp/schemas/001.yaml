format: 1
name: synthetic-campus
id: id
questions:
  sad:
    wording: Sad
    answers:
      never:
      - '0'
      sometimes:
      - '1'
      often:
      - '2'
      mostly:
      - '3'
  tired:
    wording: Tired
    answers:
      never:
      - '0'
      sometimes:
      - '1'
      often:
      - '2'
      mostly:
      - '3'
  lonely:
    wording: Lonely
    answers:
      never:
      - '0'
      sometimes:
      - '1'
      often:
      - '2'
      mostly:
      - '3'
  worried:
    wording: Worried
    answers:
      never:
      - '0'
      sometimes:
      - '1'
      often:
      - '2'
      mostly:
      - '3'
  sleepless:
    wording: Sleepless
    answers:
      never:
      - '0'
      sometimes:
      - '1'
      often:
      - '2'
      mostly:
      - '3'
  missed_days:
    wording: Days missed
    number:
    - 0.0
    - 20.0
  counselling:
    wording: In counselling
    answers:
      'no':
      - n
      - 'false'
      - '0'
      'yes':
      - y
      - 'true'
      - '1'
scales:
  distress:
    wording: Distress
    items:
    - sad
    - tired
    - lonely
    bands:
      mild: 2
      moderate: 6
      severe: 9
outcomes:
  distress:
    ask: How severe is the distress?
    severity: true
  counselling:
    ask: Is this student in counselling?
public: true
