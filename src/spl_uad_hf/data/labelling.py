from spl_uad_hf.data.listing import label_entries as label_entries
