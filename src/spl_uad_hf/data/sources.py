from spl_uad_hf.data.readers import Data as Data
from spl_uad_hf.data.readers import list_data as list_data
