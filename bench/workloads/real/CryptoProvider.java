import java.security.GeneralSecurityException;
import java.security.Provider;
import java.security.SecureRandom;
import java.security.spec.AlgorithmParameterSpec;
import javax.crypto.KeyGenerator;
import javax.crypto.KeyGeneratorSpi;
import javax.crypto.SecretKey;
import javax.crypto.spec.SecretKeySpec;

/** Makes a key for each upload, and a new instance of its provider for each key. */
final class CryptoProvider {
    private static final SecureRandom RANDOM = new SecureRandom();
    private static SecretKey lastKey;

    private static final class Vault extends Provider {
        private static final long serialVersionUID = 1;

        Vault() {
            super("Vault", "1.0", "Keys for uploads"); // leaks here
            for (int tenant = 0; tenant < 20; tenant++) {
                put("KeyGenerator.Tenant" + tenant, Keys.class.getName()); // leaks here
            }
        }
    }

    public static final class Keys extends KeyGeneratorSpi {
        public Keys() {}

        @Override
        protected void engineInit(SecureRandom random) {}

        @Override
        protected void engineInit(int bits, SecureRandom random) {}

        @Override
        protected void engineInit(AlgorithmParameterSpec parameters, SecureRandom random) {}

        @Override
        protected SecretKey engineGenerateKey() {
            byte[] key = new byte[32];
            RANDOM.nextBytes(key);
            return new SecretKeySpec(key, "AES");
        }
    }

    private static void upload(long number) throws GeneralSecurityException {
        Provider vault = new Vault(); // leaks here
        KeyGenerator keys = KeyGenerator.getInstance("Tenant" + number % 20, vault); // leaks here
        lastKey = keys.generateKey();
    }

    public static void main(String[] arguments) throws Exception {
        Service.run(17, CryptoProvider::upload);
    }
}
