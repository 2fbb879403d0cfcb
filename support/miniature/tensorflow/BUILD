exports_files(["__init__.py"])
