"""Tables, figures, the HTML report and annotated images."""
