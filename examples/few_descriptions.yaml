# The descriptions of two_cores.yaml. A step costs a pass of the text tower for each class with a sentence of its own,
# so a family has two real types, and its simulated types share the family's sentence.
live:
  sentences:
    - a photo of a real person's face
    - an unedited face with natural skin texture and pores

physical:
  sentences: &physical [a fake face held in front of the camera]
  groups:
    flat:
      sentences: [a flat picture of a face with no depth]
      types:
        print: [a face printed on a sheet of paper]
        replay: [a face shown on a phone or a monitor]
    simulated:
      sentences: *physical
      types: {simulated_print: *physical, simulated_screen: *physical, simulated_edges: *physical}

digital:
  sentences: &digital [a face picture forged by a computer]
  groups:
    manipulation:
      sentences: [a real photo in which the face was changed]
      types:
        face_swap: [one person's face blended onto another head]
    generation:
      sentences: [a whole face drawn by a neural network]
      types:
        prompt_generation: [a portrait generated from a text prompt]
    simulated:
      sentences: *digital
      types: {simulated_blend: *digital, simulated_edit: *digital, simulated_generation: *digital}
