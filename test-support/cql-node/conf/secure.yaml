
authenticator: PasswordAuthenticator
client_encryption_options:
  enabled: true
  optional: false
  keystore: keystore.p12
  keystore_password: stepwell
  store_type: PKCS12
