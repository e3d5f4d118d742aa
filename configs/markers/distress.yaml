# The markers of posts/dp-closed-form. A model wrote them; no clinician reviewed them.
# To use your own, edit a copy and give it as --features.markers. Fix it before you look at the
# data that it will be used on: choosing markers from private data spends privacy.
format: 1

# A marker is how often a user writes these words. `typical` is a rough share of everyday words.
pronouns_and_negation:
  # Attention on oneself (Rude et al. 2004; Edwards and Holtzman 2017).
  first person: {typical: 0.06, words: [i, me, my, mine, myself]}
  # Attention on others, as when giving support (De Choudhury et al. 2016).
  second person: {typical: 0.025, words: [you, your, yours, yourself, yourselves, u, ur]}
  negation: {typical: 0.025, words: [no, not, never, nothing, nobody, none, nowhere, neither, nor]}

vocabulary:
  # Feeling words (Rude et al. 2004; Coppersmith et al. 2014).
  sadness:
    typical: 0.005
    words: [sad, sadness, unhappy, miserable, depressed, depression, cry, crying, cried, tears, alone,
      lonely, empty, numb, hopeless, helpless, worthless, useless, failure, hurt, hurts, pain, broken]
  fear:
    typical: 0.003
    words: [afraid, scared, fear, terrified, anxious, anxiety, panic, worry, worried, worrying, nervous,
      stress, stressed, overwhelmed, nightmares]
  anger:
    typical: 0.003
    words: [hate, hated, angry, anger, mad, furious, annoyed, frustrated, sick, stupid, awful, horrible,
      terrible, worse, worst, fuck, fucking, shit]
  warmth:
    typical: 0.012
    words: [good, great, nice, glad, happy, love, fun, hope, thanks, thank, luck, enjoy, awesome,
      amazing, best, better, helpful, interesting]
  # Sleep, energy and death, which the PHQ-9 and the C-SSRS ask about.
  exhaustion:
    typical: 0.001
    words: [tired, exhausted, drained, sleep, sleepless, insomnia, awake, fatigue, anymore]
  death:
    typical: 0.002
    words: [die, dying, died, dead, death, kill, killing, suicide, suicidal, overdose]

# A marker is how close a user's nearest post comes to the sentence.
sentences:
  # The themes of the PHQ-9 (Kroenke et al. 2001).
  low mood: I feel sad and empty all the time, and I do not think it will get better.
  no interest: Nothing I used to enjoy means anything to me now.
  sleep and energy: I can barely sleep and I am too exhausted to get through the day.
  worthlessness: I hate myself. I am a failure and a burden on everyone.
  # Of the GAD-7 (Spitzer et al. 2006) and the Perceived Stress Scale (Cohen et al. 1983).
  anxiety: I am so anxious and scared, and I keep having panic attacks.
  overload: Everything is falling apart, I cannot cope and I do not know what to do.
  # Of the C-SSRS (Posner et al. 2011).
  ideation: I want to die and I keep thinking about ending my life.
  attempt: I tried to kill myself and ended up in hospital.
  # Thwarted belonging (Van Orden et al. 2010).
  isolation: I am completely alone and nobody cares about me.
  # What people write when they are not in distress themselves.
  support: You are not alone. Please stay strong, I am here if you want to talk.
  advice: You should see a doctor or a counsellor, and here is some information that may help you.
  recovery: Things are going well for me these days and I feel happy and grateful.
  pastimes: We had a fun weekend with friends, good food, music and a game.
  general interest: Here is an interesting article about work, technology and the news.
