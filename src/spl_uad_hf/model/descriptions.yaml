# What each class looks like, in words. A type is described by its own sentences, its group's and its family's.
# The types follow the UniAttackData+ taxonomy. A file of your own has the same shape.
live:
  sentences:
    - a photo of a real person's face
    - a living person in front of the camera
    - an unedited face with natural skin texture and pores
    - a genuine face with depth and consistent lighting

physical:
  sentences:
    - a fake face held in front of the camera
    - an object that imitates a person's face
  groups:
    flat:
      sentences:
        - a flat picture of a face with no depth
      types:
        print:
          - a face printed on a sheet of paper
          - a paper photo of a face with dull colours
        replay:
          - a face shown on a phone or a monitor
          - a face on a screen with moire and glare
        cutout:
          - a paper face with holes cut for the eyes
          - a printed face cut out along its outline
    mask:
      sentences:
        - a person wearing a rigid mask of a face
      types:
        transparent_mask:
          - a clear plastic mask over a face
          - a glossy see-through shell with painted features
        plaster_mask:
          - a plaster cast of a face
          - a chalky matte mask with a rough surface
        resin_mask:
          - a lifelike resin mask of a face
          - a hard painted mask with waxy skin

digital:
  sentences:
    - a face picture forged by a computer
    - a digitally altered image of a face
  groups:
    manipulation:
      sentences:
        - a real photo in which the face was changed
      types:
        attribute_edit:
          - a face whose age, hair or features were edited
          - a retouched face with parts that do not match
        face_swap:
          - one person's face blended onto another head
          - a swapped face with a seam around it
        video_driven:
          - a portrait animated by another person's movements
          - a reenacted face with a warped mouth
    adversarial:
      sentences:
        - a face altered to fool a recognition system
      types:
        pixel_adversarial:
          - a face covered in faint crafted noise
          - a face with a fine unnatural pixel pattern
        semantic_adversarial:
          - a face with misleading makeup added by software
          - a face with subtly shifted colours and features
    generation:
      sentences:
        - a whole face drawn by a neural network
      types:
        id_consistent_generation:
          - a generated portrait that copies a real identity
          - a synthetic lookalike with overly smooth skin
        style_generation:
          - a face synthesised in the style of another picture
          - a synthetic face with melted hair and background
        prompt_generation:
          - a portrait generated from a text prompt
          - a flawless diffusion image of a person
